{{ config(materialized='table') }}

select count(*) as harvests, max(kilos) as largest from {{ ref('apples') }}
