{{ config(materialized='table', pre_hook='create or replace temp macro abs(x) as x + 1') }}
select id, abs(cents) as cents from {{ source('raw', 'orders') }}
