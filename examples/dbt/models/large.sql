{{ config(materialized='view') }}

select * from {{ ref('harvests') }} where kilos >= 20
