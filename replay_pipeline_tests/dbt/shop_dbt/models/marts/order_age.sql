select order_id, {{ dbt.datediff('placed_at::date', 'current_date', 'day') }} as days
from {{ ref('stg_orders') }} where placed_at <= {{ dbt.current_timestamp() }}
