-- A materialized view is a derived stream: it follows every write, with no further `dbt run`.
{{ config(materialized='materialized_view', indexes=[{'columns': ['fruit'], 'unique': true}]) }}

select fruit, sum(kilos) as kilos from {{ ref('harvests') }} group by fruit
