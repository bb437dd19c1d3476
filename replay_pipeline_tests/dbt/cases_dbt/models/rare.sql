select id from {{ source('raw', 'orders') }} where id > 4
