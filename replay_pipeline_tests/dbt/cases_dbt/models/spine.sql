{{ config(materialized='ephemeral') }}
{% set stg = ref('stg') %}
{% set last = run_query('select max(id) from ' ~ stg).rows[0][0] if execute %}
select range as id from range({{ last or 0 }})
