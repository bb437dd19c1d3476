{{ config(materialized='table', post_hook="copy {{ this }} to '{{ var('outside') }}'") }}
select id from {{ source('raw', 'orders') }}
