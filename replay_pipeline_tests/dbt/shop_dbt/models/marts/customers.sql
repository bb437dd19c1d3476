with orders as (
    select * from {{ ref('int_paid') }}
),
all_orders as (
    select customer_id, count(*) as orders from {{ ref('orders') }} group by 1
)
select p.customer_id, p.country, any_value(all_orders.orders) as orders, sum(orders.amount) as spent
from {{ ref('stg_people') }} as p
left join orders using (customer_id)
left join all_orders using (customer_id)
group by 1, 2
