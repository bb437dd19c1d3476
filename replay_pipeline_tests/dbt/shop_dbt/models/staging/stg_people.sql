-- Løpende kunder
select {{ source('raw', 'people') }}.id as customer_id, lower(people.email) as email, country
from {{ source('raw', 'people') }}
