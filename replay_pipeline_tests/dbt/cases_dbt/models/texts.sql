select min(cast(loaded_at as text)) as at, min(date '2026-01-01' + id) as day, '{{ target.name }}' as target,
    min(cents / 100) as whole, {{ rate('EUR') }} as rate
from {{ source('raw', 'orders') }}
