"""Alembic finds no drift in what SQLAlchemy made, and mends what does drift. The PG* variables name the server."""

import sqlalchemy as sa
from alembic.autogenerate import compare_metadata, produce_migrations
from alembic.migration import MigrationContext
from alembic.operations import Operations
from sqlalchemy.dialects import postgresql as pg

model = sa.MetaData()
crews = sa.Table(
    "crews",
    model,
    sa.Column("id", pg.UUID, primary_key=True, server_default=sa.text("gen_random_uuid()")),
    sa.Column("name", sa.String(20), nullable=False, unique=True, comment="as painted"),
    sa.Column("network", pg.CIDR),
)
jobs = sa.Table(
    "jobs",
    model,
    sa.Column("id", sa.BigInteger, sa.Identity(), primary_key=True),
    sa.Column("crew", sa.ForeignKey("crews.id", ondelete="CASCADE", deferrable=True, initially="DEFERRED")),
    sa.Column("stage", sa.Enum("planned", "done", name="stage"), server_default="planned"),
    sa.Column("title", sa.Text),
    sa.Column("hours", sa.Integer),
    sa.Column("minutes", sa.Integer, sa.Computed("hours * 60", persisted=True)),
    sa.Column("details", pg.JSONB),
    sa.Index("planned_jobs", "crew", postgresql_where=sa.text("stage = 'planned'")),
    sa.Index("by_title", sa.text("lower(title)"), unique=True),
    sa.Index("by_details", "details", postgresql_using="gin"),
)

with sa.create_engine("postgresql+psycopg://").begin() as db:
    model.create_all(db)
    context = MigrationContext.configure(db, opts={"compare_server_default": True})
    assert compare_metadata(context, model) == [], compare_metadata(context, model)

    crew = db.scalar(crews.insert().values(name="north").returning(crews.c.id))
    db.execute(jobs.insert().values(crew=crew, hours=2, details={"parts": [1, 5]}))
    large = sa.func.jsonb_path_query(jobs.c.details, sa.cast("$.parts[*] ? (@ > 2)", pg.JSONPATH))
    assert db.execute(sa.select(jobs.c.stage, jobs.c.minutes, large)).all() == [("planned", 120, 5)]

    jobs.append_column(sa.Column("helper", sa.ForeignKey("crews.id", name="helper_exists")))
    sa.Index("by_helper", jobs.c.helper)
    (changes,) = produce_migrations(context, model).upgrade_ops.ops
    assert len(changes.ops) == 3, changes.ops
    for change in changes.ops:
        Operations(context).invoke(change)
    assert compare_metadata(context, model) == [], compare_metadata(context, model)

with sa.create_engine("postgresql+psycopg://").begin() as db:
    model.drop_all(db)
    assert sa.inspect(db).get_enums() == []
