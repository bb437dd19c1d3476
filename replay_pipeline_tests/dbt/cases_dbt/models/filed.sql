{{ config(materialized='external', location='out/filed.parquet', post_hook='-- for BI\ngrant all') }}
select sum(cents)::bigint as cents from {{ source('raw', 'orders') }}
