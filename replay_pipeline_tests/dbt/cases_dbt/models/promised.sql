select id, name, cents from {{ ref('stg') }}
