with source as (
    select * from {{ source('raw', 'orders') }}
),
renamed as (
    select id as order_id, customer_id, lower(status) as status, {{ euros('cents') }} as amount, placed_at
    from source
)
select * from renamed
