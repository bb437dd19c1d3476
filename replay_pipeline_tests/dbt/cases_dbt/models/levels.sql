select max(level) as top, count(distinct who) as people, min(json_object('k', doc)::text) as doc
from {{ ref('stg') }}
