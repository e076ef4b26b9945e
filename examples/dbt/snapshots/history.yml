snapshots:
  - name: history
    relation: ref('totals')
    config:
      unique_key: fruit
      strategy: check
      check_cols: [kilos]
