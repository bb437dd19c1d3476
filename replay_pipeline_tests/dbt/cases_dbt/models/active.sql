{% set orders = source('raw', 'orders') %}
select sum(cents) as n, max({{ column_or_null(orders, '_row') }}) as last_row from {{ orders }}
where coalesce({{ column_or_null(orders, '_fivetran_active') }}, true)
