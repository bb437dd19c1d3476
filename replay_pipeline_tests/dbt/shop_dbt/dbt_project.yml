name: shop
profile: warehouse
vars:
  vat: 0.1
on-run-start:
  - "grant usage on schema {{ target.schema }} to nobody"
models:
  shop:
    marts:
      +materialized: table
      +schema: marts
seeds:
  shop:
    countries:
      +column_types: { weight: "decimal(4,2)" }
