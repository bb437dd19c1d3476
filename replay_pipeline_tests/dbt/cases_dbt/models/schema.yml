sources:
  - name: raw
    description: From the *till*.
    tables:
      - name: orders
        description: "{{ doc('orders') }}"
        config: { loaded_at_field: loaded_at }
        columns:
          - { name: id, data_type: int, description: The **order**. }
          - { name: loaded_at, data_type: timestamp }
models:
  - name: stg
    columns:
      - name: size
        description: How big it is.
        data_tests:
          - accepted_values:
              name: all_low
              description: Most orders are `low`.
              arguments: { values: [low] }
              config: { error_if: ">5", warn_if: ">0" }
  - name: promised
    config: { materialized: table, contract: { enforced: true } }
    constraints: [{ type: primary_key, columns: [id] }]
    columns:
      - { name: id, data_type: int }
      - { name: name, data_type: text, constraints: [{ type: not_null }] }
      - { name: cents, data_type: bigint, constraints: [{ type: check, expression: cents > 0 }] }
  - name: mistyped
    config: { materialized: table, contract: { enforced: true } }
    columns: [{ name: id, data_type: text }]
