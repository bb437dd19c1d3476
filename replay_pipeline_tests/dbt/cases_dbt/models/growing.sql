{{ config(materialized='incremental', full_refresh=false) }}
select id from {{ source('raw', 'orders') }} {% if is_incremental() %} where id = 1 {% endif %}
