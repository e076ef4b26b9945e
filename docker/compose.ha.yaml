# A group of three: a primary and two standbys. From the root of the repository:
#
#     FRESHET_PASSWORD=secret FRESHET_PEER_SECRET=another docker compose -f docker/compose.ha.yaml up --build
#     psql 'host=127.0.0.1,127.0.0.1,127.0.0.1 port=5477,5478,5479 user=postgres target_session_attrs=primary'
#
# Only this machine can reach the ports.

name: freshet-ha

x-environment: &environment
  FRESHET_PASSWORD: ${FRESHET_PASSWORD:?choose a password for the user postgres}
  FRESHET_PEER_SECRET: ${FRESHET_PEER_SECRET:?choose a secret for the peers}
  FRESHET_PEERS: a=a:5490,b=b:5490,c=c:5490

x-node: &node
  image: freshet
  restart: unless-stopped
  stop_grace_period: 1m

services:
  a:
    <<: *node
    build:
      context: ..
      dockerfile: docker/Dockerfile
    environment: { <<: *environment, FRESHET_NODE_NAME: a }
    ports: ["127.0.0.1:5477:5477"]
    volumes: ["a:/var/lib/freshet"]

  b:
    <<: *node
    pull_policy: never
    depends_on: [a]
    environment: { <<: *environment, FRESHET_NODE_NAME: b }
    ports: ["127.0.0.1:5478:5477"]
    volumes: ["b:/var/lib/freshet"]

  c:
    <<: *node
    pull_policy: never
    depends_on: [a]
    environment: { <<: *environment, FRESHET_NODE_NAME: c }
    ports: ["127.0.0.1:5479:5477"]
    volumes: ["c:/var/lib/freshet"]

volumes:
  a:
  b:
  c:
