select {{ kit.star(ref('stg_orders'), ['placed_at']) }}, amount * (1 + {{ var('vat') }}) as gross
from {{ ref('stg_orders') }}
