select c.name, sum(spent * coalesce(weight, 1)) as weighted
from {{ ref('customers') }} join {{ ref('stg_countries') }} as c on country = code group by 1
