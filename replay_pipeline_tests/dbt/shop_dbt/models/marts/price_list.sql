{{ config(alias='the_prices', post_hook='grant select on {{ this }} to nobody') }}
select sum(price) as total from {{ ref('stg_prices') }}
