models:
  - name: stg_orders
    description: One row for each *order*.
    columns:
      - name: order_id
        data_tests: [unique, not_null]
      - name: amount
        data_tests: [kit.positive]
      - name: status
        data_tests:
          - accepted_values:
              arguments: { values: [paid, placed] }
              config: { severity: warn }
      - name: customer_id
        data_tests:
          - relationships:
              arguments: { to: "ref('stg_people')", field: customer_id }
              config: { error_if: ">1", warn_if: ">0" }
  - name: int_paid
    columns:
      - name: order_id
        data_tests: [not_null]
