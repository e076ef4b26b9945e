"""A Django project from its start: migrate, change a model, run its tests. The server is named by the PG* variables."""

import pathlib
import subprocess
import sys

SETTINGS = """
DATABASES = {"default": {"ENGINE": "django.db.backends.postgresql", "NAME": "postgres"}}
INSTALLED_APPS += ["django.contrib.postgres", "shop"]
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
"""

MODELS = """
from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.indexes import GinIndex
from django.db import models
from django.db.models.functions import Lower


class Buyer(models.Model):
    email = models.CharField(max_length=40)
    address = models.GenericIPAddressField(null=True)
    is_active = models.BooleanField(default=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(Lower("email"), condition=models.Q(is_active=True), name="one_active_email")
        ]


class Tag(models.Model):
    name = models.SlugField(unique=True)


class Sale(models.Model):
    buyer = models.ForeignKey(Buyer, models.CASCADE)
    tags = models.ManyToManyField(Tag, blank=True)
    price = models.DecimalField(max_digits=8, decimal_places=2)
    units = models.PositiveIntegerField(default=1)
    details = models.JSONField(default=dict, blank=True)
    sizes = ArrayField(models.IntegerField(), default=list, blank=True)
    made = models.DateTimeField(auto_now_add=True)
    note = models.CharField(max_length=10, blank=True)

    class Meta:
        indexes = [GinIndex(fields=["details"], name="by_details")]
"""

LATER_FIELDS = """note = models.TextField(blank=True, db_index=True)
    payer = models.ForeignKey(Buyer, models.SET_NULL, null=True, blank=True, related_name="paid")
    twice = models.GeneratedField(
        expression=models.F("units") * 2, output_field=models.IntegerField(), db_persist=True
    )"""

ADMIN = """
from django.contrib import admin
from shop.models import Buyer, Sale

admin.site.register(Buyer, search_fields=["email"])
admin.site.register(Sale, list_display=["buyer", "price"], date_hierarchy="made")
"""

TESTS = """
from django.contrib.auth.models import User
from django.db import IntegrityError, transaction
from django.db.models import Sum
from django.test import TestCase, TransactionTestCase
from shop.models import Buyer, Sale, Tag


class Queries(TestCase):
    def setUp(self):
        self.buyer = Buyer.objects.create(email="A@x.test", address="10.0.0.1")
        self.sale = Sale.objects.create(buyer=self.buyer, price=5, units=3, details={"colour": "red"}, sizes=[1, 2])
        self.sale.tags.add(Tag.objects.create(name="new"))

    def test_filters(self):
        found = Sale.objects.filter(details__colour="red", sizes__contains=[2], tags__name="new", twice=6)
        self.assertEqual(found.aggregate(sum=Sum("price"))["sum"], 5)
        self.assertEqual(Buyer.objects.get(address="10.0.0.1").address, "10.0.0.1")
        self.assertEqual(Sale.objects.select_for_update(skip_locked=True).get(), self.sale)

    def test_partial_unique_index(self):
        Buyer.objects.create(email="a@x.test", is_active=False)
        with self.assertRaises(IntegrityError), transaction.atomic():
            Buyer.objects.create(email="a@x.test")

    def test_admin(self):
        self.client.force_login(User.objects.create_superuser("keeper"))
        self.assertContains(self.client.get("/admin/shop/sale/"), "5.00")
        self.assertContains(self.client.get("/admin/shop/buyer/?q=a@x"), "1 buyer")
        self.client.post(f"/admin/shop/buyer/{self.buyer.pk}/delete/", {"post": "yes"})
        self.assertFalse(Sale.objects.exists())


class Commits(TransactionTestCase):
    def test_an_orphan_fails_at_commit(self):
        with self.assertRaises(IntegrityError), transaction.atomic():
            Sale.objects.create(buyer_id=999, price=1)
        self.assertFalse(Sale.objects.exists())
"""


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == 0, done.stdout
    return done.stdout


python("-m", "django", "startproject", "site_", ".")
python("manage.py", "startapp", "shop")
with open("site_/settings.py", "a") as settings:
    settings.write(SETTINGS)
for name, text in [("models", MODELS), ("admin", ADMIN), ("tests", TESTS)]:
    pathlib.Path(f"shop/{name}.py").write_text(text)
python("manage.py", "makemigrations", "shop")
python("manage.py", "migrate")
python("manage.py", "shell", "-c", "Sale.objects.create(buyer=Buyer.objects.create(email='b'), price=2, units=4)")

changed = MODELS.replace("note = models.CharField(max_length=10, blank=True)", LATER_FIELDS)
pathlib.Path("shop/models.py").write_text(changed.replace("max_digits=8", "max_digits=12"))
python("manage.py", "makemigrations", "shop")
python("manage.py", "migrate")
python("manage.py", "shell", "-c", "assert Sale.objects.get().twice == 8")
assert "ForeignKey(ShopBuyer" in python("manage.py", "inspectdb", "shop_buyer", "shop_sale")
assert "Ran 4 tests" in python("manage.py", "test", "--noinput")
python("manage.py", "migrate", "shop", "zero")
