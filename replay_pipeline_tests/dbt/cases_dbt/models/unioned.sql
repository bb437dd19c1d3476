{% set old = adapter.get_relation(target.database, 'raw', 'old_orders') %}
select count(*) as n from (
    select id from {{ source('raw', 'orders') }} {% if old %} union all select id from {{ old }} {% endif %})
