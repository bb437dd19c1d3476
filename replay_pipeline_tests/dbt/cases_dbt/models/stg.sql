{{ config(materialized='table') }}
select *, size::enum('low', 'medium', 'high') as level, name collate nocase as who, to_json(id) as doc
from {{ source('raw', 'orders') }}
