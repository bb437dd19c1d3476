select sum(0.1e0) < 1 as is_short from {{ source('raw', 'orders') }}, range(10) where id = 1
