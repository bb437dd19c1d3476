{% macro column_or_null(relation, name) %}
  {{ name if name in adapter.get_columns_in_relation(relation) | map(attribute='name') else 'null' }}
{% endmacro %}

{% macro rate(currency) %}{{ env_var('RATE_' ~ currency, '2') }}{% endmacro %}
