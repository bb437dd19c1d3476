cases:
  target: "{{ env_var('CASES_TARGET', 'live') }}"
  outputs:
    live:
      type: duckdb
      path: /nowhere/lake.duckdb
      settings:
        integer_division: true
        default_order: asc
        s3_secret_access_key: "{{ env_var('NEVER_SET') }}"
    cloud: { type: postgres, dbname: lake, password: "{{ env_var('NEVER_SET') }}" }
    tokyo: { type: duckdb, settings: { TimeZone: Asia/Tokyo } }
    nulls: { type: duckdb, settings: { default_null_order: nulls_first } }
