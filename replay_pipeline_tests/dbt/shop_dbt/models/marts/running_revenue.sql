select day, sum(revenue) over (order by day) as total from {{ ref('daily_revenue') }}
