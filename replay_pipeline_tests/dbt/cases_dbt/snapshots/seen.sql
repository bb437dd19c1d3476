{% snapshot seen %}
{{ config(unique_key='id', strategy='timestamp', updated_at='loaded_at') }}
select id, loaded_at from {{ source('raw', 'orders') }}
{% endsnapshot %}
