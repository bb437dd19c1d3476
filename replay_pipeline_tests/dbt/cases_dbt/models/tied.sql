select id, cents, row_number() over (order by id % 1, 0 * cents) as place, sum(cents * 0.1e0) over () as total
from (from {{ ref('growing') }} join {{ source('raw', 'orders') }} using (id))
