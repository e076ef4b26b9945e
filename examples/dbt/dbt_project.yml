name: orchard
version: "1.0"
profile: orchard

flags:
  send_anonymous_usage_stats: false

models:
  orchard:
    +persist_docs:
      relation: true
      columns: true
