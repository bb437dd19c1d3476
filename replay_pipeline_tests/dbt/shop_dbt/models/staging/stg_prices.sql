select id, price from {{ ref('prices') }}
