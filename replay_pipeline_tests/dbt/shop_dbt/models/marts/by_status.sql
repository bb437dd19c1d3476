select
{% for status in ['paid', 'placed', 'refunded'] %}
    count(*) filter (where status = '{{ status }}') as {{ status }}{{ ',' if not loop.last }}
{% endfor %}
from {{ ref('orders') }}
