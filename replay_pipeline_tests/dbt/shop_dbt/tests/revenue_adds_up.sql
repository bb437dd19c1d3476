select * from (select sum(revenue) as total from {{ ref('daily_revenue') }})
where total <> (select sum(amount) from {{ ref('stg_orders') }} where status = 'paid')
