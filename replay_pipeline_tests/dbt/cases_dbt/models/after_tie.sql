select sum(id * place) as n from {{ ref('tied') }}
