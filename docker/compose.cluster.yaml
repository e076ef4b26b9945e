# A server and two workers. From the root of the repository:
#
#     FRESHET_PASSWORD=secret FRESHET_PEER_SECRET=another docker compose -f docker/compose.cluster.yaml up --build
#     psql -h 127.0.0.1 -p 5477 -U postgres -c "CREATE CLUSTER big WITH (workers = 'one:5491,two:5491')"
#
# Only this machine can reach the ports.

name: freshet-cluster

x-secret: &secret ${FRESHET_PEER_SECRET:?choose a secret for the server and its workers}

x-worker: &worker
  image: freshet
  pull_policy: never
  depends_on: [server]
  command: ["freshet", "worker", "--listen", "0.0.0.0:5491"]
  environment:
    FRESHET_PEER_SECRET: *secret
  restart: unless-stopped

services:
  server:
    image: freshet
    build:
      context: ..
      dockerfile: docker/Dockerfile
    environment:
      FRESHET_PASSWORD: ${FRESHET_PASSWORD:?choose a password for the user postgres}
      FRESHET_PEER_SECRET: *secret
      # For the console, whose port only this machine can reach.
      FRESHET_ALLOW_PLAINTEXT: "true"
    ports: ["127.0.0.1:5477:5477", "127.0.0.1:8477:8477"]
    volumes: ["server:/var/lib/freshet"]
    stop_grace_period: 1m

  one: *worker
  two: *worker

volumes:
  server:
