models:
  - name: totals
    description: What has been picked so far.
    columns:
      - name: fruit
        description: One row for each.
        data_tests: [unique, not_null]
  - name: ledger
    columns:
      - name: id
        description: The harvest.
        data_tests: [unique]
