select date '{{ modules.datetime.date(2026, 1, 1) }}' as day  -- compiled {{ run_started_at }}
