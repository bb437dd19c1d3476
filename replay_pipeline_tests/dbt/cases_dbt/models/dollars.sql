{{ config(materialized='table', partition_by={'field': 'day'}) }}
select cents * 0.01 as dollars, {{ dbt_metadata_envs.get('ZONE', 0) }} as zone from {{ ref('filed') }}
