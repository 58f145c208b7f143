{% from "categories.qml" import renderer %}
<qgis version="3.28.0" styleCategories="Symbology|Fields|Forms">
  {{ renderer(expression, categories, stroke_width_expression) }}
  <fieldConfiguration>
    <field name="grade">
      <editWidget type="ValueMap">
        <config>
          <Option type="Map">
            <Option type="List" name="map">
              {% for grade in grades %}
              <Option type="Map"><Option type="QString" name="{{ grade.label }}" value="{{ grade.name }}"/></Option>
              {% endfor %}
            </Option>
          </Option>
        </config>
      </editWidget>
    </field>
  </fieldConfiguration>
  <editable>
    {% for name in read_only_fields %}
    <field name="{{ name }}" editable="0"/>
    {% endfor %}
  </editable>
  {# QGIS recomputes the area of a drawn or reshaped building. #}
  <defaults>
    <default field="area_m2" expression="{{ area_expression }}" applyOnUpdate="1"/>
  </defaults>
</qgis>
