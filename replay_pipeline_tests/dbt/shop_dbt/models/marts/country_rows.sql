select count(*) as n, max(since) as newest from {{ ref('countries') }}
