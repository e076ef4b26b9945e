{{ config(materialized='incremental', unique_key='fruit') }}

select * from {{ ref('totals') }}
