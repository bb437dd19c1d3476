select (select count(*) from {{ ref('spine') }}) as days, (select sum(score) from {{ ref('scores') }}) as score,
    (select count(*) from {{ ref('seen') }}) as versions
