seeds:
  - name: prices
    columns:
      - { name: id, data_tests: [not_null] }
