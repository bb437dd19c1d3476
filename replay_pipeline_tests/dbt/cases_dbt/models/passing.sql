select id from {{ source('raw', 'orders') }} where name is null
