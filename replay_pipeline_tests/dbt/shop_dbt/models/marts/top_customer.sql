{{ config(post_hook='create table if not exists runs (n int); insert into runs values (1)') }}
select customer_id, customer_id from {{ ref('customers') }} order by spent desc nulls last, 1 limit 1
