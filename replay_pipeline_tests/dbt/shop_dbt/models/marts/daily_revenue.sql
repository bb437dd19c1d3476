{{ config(materialized='incremental', unique_key='DAY') }}
select placed_at::date as day, sum(amount) as revenue from {{ ref('int_paid') }}
{% if is_incremental() %} where placed_at > (select max(day) from {{ this }}) {% endif %}
group by 1
