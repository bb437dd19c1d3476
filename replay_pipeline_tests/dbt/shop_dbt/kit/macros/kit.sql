{% macro star(relation, except) -%}
  {%- if execute -%}
    {{ adapter.get_columns_in_relation(relation) | map(attribute='name') | reject('in', except) | join(', ') }}
  {%- endif -%}
{%- endmacro %}

{% test positive(model, column_name) %}
select * from {{ model }} where {{ column_name }} <= 0
{% endtest %}
