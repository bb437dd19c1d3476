select distinct code, name, weight from {{ ref('countries') }}
