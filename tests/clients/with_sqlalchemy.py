"""SQLAlchemy's reflection and ORM, and pandas over them. The server is named by the PG* variables."""

import pandas as pd
import sqlalchemy as sa
from sqlalchemy import orm

engine = sa.create_engine("postgresql+psycopg://")


class Base(orm.DeclarativeBase):
    pass


class Book(Base):
    __tablename__ = "books"
    __table_args__ = (sa.CheckConstraint("pages > 0", name="has_pages"), {"comment": "in stock"})
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    title: orm.Mapped[str] = orm.mapped_column(sa.String(40), unique=True)
    pages: orm.Mapped[int | None] = orm.mapped_column(index=True, server_default="1")


Base.metadata.create_all(engine)
with orm.Session(engine) as session:
    books = [Book(title=f"volume {n}", pages=n * 100) for n in (1, 2, 3)]
    session.add_all(books)
    session.commit()
    assert [book.id for book in books] == [1, 2, 3]
    books[0].pages = 150
    session.delete(books[1])
    session.commit()
    session.delete(books[2])
    session.flush()
    session.rollback()
    assert session.scalar(sa.select(sa.func.sum(Book.pages))) == 450

inspector = sa.inspect(engine)
assert inspector.get_table_names() == ["books"]
columns = [(column["name"], str(column["type"]), column["nullable"]) for column in inspector.get_columns("books")]
assert columns == [("id", "INTEGER", False), ("title", "VARCHAR(40)", False), ("pages", "INTEGER", True)], columns
assert inspector.get_pk_constraint("books")["constrained_columns"] == ["id"]
assert [key["column_names"] for key in inspector.get_unique_constraints("books")] == [["title"]]
assert [check["sqltext"] for check in inspector.get_check_constraints("books")] == ["pages > 0"]
assert ["pages"] in [index["column_names"] for index in inspector.get_indexes("books")]
assert inspector.get_table_comment("books") == {"text": "in stock"}
assert inspector.get_foreign_keys("books") == []

frame = pd.DataFrame({"n": [1, 2], "x": [0.5, None], "word": ["a", "b"], "at": pd.to_datetime(["2020-01-02"] * 2)})
for _ in range(2):
    frame.to_sql("frame", engine, index=False, if_exists="replace")
for source in ["frame", "SELECT * FROM frame ORDER BY n"]:
    pd.testing.assert_frame_equal(pd.read_sql(source, engine), frame, check_dtype=False)

# A push query that ends by itself is an ordinary result.
assert pd.read_sql("SELECT n FROM frame EMIT CHANGES LIMIT 2", engine)["n"].tolist() == [1, 2]
Base.metadata.drop_all(engine)
