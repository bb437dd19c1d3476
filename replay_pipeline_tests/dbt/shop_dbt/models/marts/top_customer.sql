select customer_id from {{ ref('customers') }} order by spent desc nulls last, 1 limit 1
