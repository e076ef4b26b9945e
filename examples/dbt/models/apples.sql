{{ config(materialized='ephemeral') }}

select * from {{ ref('large') }} where fruit = 'apple'
